// Package all registers every component that needs no C library:
//
//	import _ "github.com/gomca/gomca/components/all"
//
// A program that wants fewer imports the components' own packages instead.
package all

import (
	_ "github.com/gomca/gomca/components/cache/flat"        // registers itself
	_ "github.com/gomca/gomca/components/cache/vb"          // registers itself
	_ "github.com/gomca/gomca/components/coll/basic"        // registers itself
	_ "github.com/gomca/gomca/components/coll/sm"           // registers itself
	_ "github.com/gomca/gomca/components/coll/tuned"        // registers itself
	_ "github.com/gomca/gomca/components/pool/rdma"         // registers itself
	_ "github.com/gomca/gomca/components/pool/shared"       // registers itself
	_ "github.com/gomca/gomca/components/registrar/iouring" // registers itself
	_ "github.com/gomca/gomca/components/registrar/mlock"   // registers itself
	_ "github.com/gomca/gomca/components/singlecopy/xpmem"  // registers itself
	_ "github.com/gomca/gomca/components/transport/self"    // registers itself
	_ "github.com/gomca/gomca/components/transport/sm"      // registers itself
	_ "github.com/gomca/gomca/components/transport/tcp"     // registers itself
	_ "github.com/gomca/gomca/components/transport/vader"   // registers itself
)
