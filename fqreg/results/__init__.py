"""What a fit returns: estimates, tests, summaries, plots and files."""
