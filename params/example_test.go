package params_test

import (
	"fmt"

	"github.com/gomca/gomca/params"
)

var bufferSize = params.Size("app_buffer_size", 4<<10, 64, 1<<20,
	"the size of each buffer", params.Synonyms("buffer_size"))

func init() { params.Declare(bufferSize) }

func Example() {
	set, err := params.Load(params.Isolated(), params.With("buffer_size", "64k"))
	if err != nil {
		fmt.Println(err)
		return
	}
	fmt.Println(bufferSize.Get(set), "from", bufferSize.Value(set).Origin)

	_, err = params.Load(params.Isolated(), params.Flag("app_buffer_size", "2G"))
	fmt.Println(err)
	// Output:
	// 65536 from params.With
	// --mca: bad value "2G" for parameter app_buffer_size: want a size such as 4096, 4k or 4KiB, 64 to 1MiB
}
