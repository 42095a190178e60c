// Noimport forgets to import any component.
package main

import (
	"context"
	"log"

	"github.com/gomca/gomca/framework/comm"
)

func main() {
	if _, err := comm.Init(context.Background()); err != nil {
		log.Fatal(err)
	}
}
