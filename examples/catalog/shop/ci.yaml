updateGraph: replaces-mode
