// Command davit installs and upgrades Kubernetes operators. Under the name
// kubectl-davit it is also a kubectl plugin.
package main

import (
	"os"

	"github.com/davit/davit/internal/cli"
)

func main() { os.Exit(cli.Main()) }
