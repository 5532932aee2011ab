"""From detector frames to filtered event stores."""
