from id3_polars.cli import main

if __name__ == "__main__":
    main()
