"""From a finished search to a result: verdict, error bars and other answers."""
