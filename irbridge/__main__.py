from irbridge.cli import main

main()
