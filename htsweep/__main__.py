import sys

from htsweep.cli import main

sys.exit(main())
