"""From event files and cubes to the spectra of bins, and from their fits back to the sky."""
