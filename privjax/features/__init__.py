"""From what users have to the scaled matrix that encoders take."""
