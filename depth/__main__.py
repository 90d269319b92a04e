from depth.cli import main

main()
