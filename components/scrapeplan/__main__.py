from scrapeplan.cli import main

main()
