"""What follows the blocks and is made anew at each fold: paths, commands and the current lines of files."""
