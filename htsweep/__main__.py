from htsweep.cli import program

program()
