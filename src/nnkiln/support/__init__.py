"""What every other package uses: errors, files, limits and progress."""
