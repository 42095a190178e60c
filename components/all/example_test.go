package all_test

import (
	"fmt"
	"log"

	_ "github.com/gomca/gomca/components/all"
	"github.com/gomca/gomca/framework/cache"
	"github.com/gomca/gomca/params"
)

// With every component linked in, a parameter chooses among them.
func Example() {
	set, err := params.Load(params.Isolated(), params.With("cache", "^vb"))
	if err != nil {
		log.Fatal(err)
	}
	index, err := cache.Open(set, "")
	if err != nil {
		log.Fatal(err)
	}
	defer index.Close()
	fmt.Println(index.Name())
	// Output: flat
}
