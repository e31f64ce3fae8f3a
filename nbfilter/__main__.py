from nbfilter.cli import main

main()
