package plugin_test

import "github.com/gomca/gomca/framework/plugin"

// This is the whole main of a plugin, beside a blank import of the package that
// registers the component. Build it as gomca-<framework>-<component>.
func ExampleServe() {
	plugin.Serve()
}
