package suite

import "github.com/gomca/gomca/params"

// LoadParams returns the parameters of a suite, which come from no file or variable. The settings, as
// conformance.Settings gives them, override the options.
func LoadParams(opts []params.Option, settings map[string]string) (*params.Set, error) {
	opts = append([]params.Option{params.Isolated()}, opts...)
	for name, value := range settings {
		opts = append(opts, params.With(name, value))
	}
	return params.Load(opts...)
}
