// Command gomca starts jobs, shows components and parameters, checks a component
// against its contract, and measures how fast this machine passes messages.
package main

import (
	"github.com/gomca/gomca/cmd/gomca/cli"
	_ "github.com/gomca/gomca/components/all"
)

func main() { cli.Main() }
