package info_test

import (
	"fmt"
	"log"
	"strings"

	"github.com/gomca/gomca/params"
	"github.com/gomca/gomca/registry"
	"github.com/gomca/gomca/registry/info"
)

func ExampleWrite() {
	codecs := registry.New[func()](registry.Spec{Name: "codec", Version: 1})
	codecs.Register(registry.Component[func()]{
		Name:   "zip",
		Params: []params.Decl{params.Int("codec_zip_level", 6, 1, 9, "effort")},
		New:    func() {},
	})

	set, err := params.Load(params.Isolated(), params.With("codec_zip_level", "9"))
	if err != nil {
		log.Fatal(err)
	}
	var report strings.Builder
	if err := info.Write(&report, set, info.Query{Framework: "codec", Component: "zip"}); err != nil {
		log.Fatal(err)
	}
	fmt.Println(strings.Count(report.String(), "codec_zip_level"), strings.Count(report.String(), "codec_zip_priority"))
	// Output: 1 1
}
