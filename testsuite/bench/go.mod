module github.com/gomca/gomca/testsuite/bench

go 1.26.0

require (
	github.com/gomca/gomca v0.0.0
	github.com/stretchr/testify v1.12.1
)

require go.yaml.in/yaml/v3 v3.0.6 // indirect

replace github.com/gomca/gomca => ../..
