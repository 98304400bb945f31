from fslbench.cli import main

main()
