from gliobench.cli import main

main()
