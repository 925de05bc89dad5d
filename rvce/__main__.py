from rvce.cli.main import main

main()
