from aloha_act.cli.main import main

if __name__ == "__main__":
    main()
