from bnn_equiv.cli.process import main

main()
