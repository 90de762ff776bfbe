from sandloop.cli.main import main

main()
