from rosbuf.tools.cli import main

main()
