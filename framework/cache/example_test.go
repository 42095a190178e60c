package cache_test

import (
	"fmt"
	"log"

	_ "github.com/gomca/gomca/components/cache/vb"
	"github.com/gomca/gomca/framework/cache"
)

func Example() {
	index, err := cache.Open(nil, "vb")
	if err != nil {
		log.Fatal(err)
	}
	buffers := []cache.Range{{Start: 0x1000, End: 0x3000}, {Start: 0x2000, End: 0x6000}}
	for id, r := range buffers {
		if err := index.Insert(cache.Entry{Range: r, ID: uint64(id)}); err != nil {
			log.Fatal(err)
		}
	}
	want := cache.Range{Start: 0x2800, End: 0x4000}
	fmt.Println(index.Cover(want))
	overlapping, err := index.Overlaps(nil, want)
	fmt.Println(len(overlapping), err)
	if err := index.Close(); err != nil {
		log.Fatal(err)
	}
	// Output:
	// {[0x2000, 0x6000) 1} true <nil>
	// 2 <nil>
}
