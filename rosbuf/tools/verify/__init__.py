"""`rosbuf verify`: an unchanged node, judged between a generated source and sink."""
