//go:build verbs && linux

package all

import _ "github.com/gomca/gomca/components/transport/verbs" // registers itself
