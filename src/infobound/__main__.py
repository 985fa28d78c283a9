from infobound.cli import main

main()
