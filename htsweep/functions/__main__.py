from htsweep.functions.call import main

main()
