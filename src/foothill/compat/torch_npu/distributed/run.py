from foothill.distributed.run import _main, parse_args

if __name__ == "__main__":
    _main()
