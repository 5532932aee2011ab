from xsurvey.cli.main import main

main()
