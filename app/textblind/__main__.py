from textblind.cli import main

main()
