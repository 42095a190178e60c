package coll

// A Builtin says which of comm's own functions an Operator is, so that ranks can compare
// theirs. The zero value matches any other.
type Builtin uint8

// The built-in operators.
const (
	Sum Builtin = 1 + iota
	Min
	Max
	Prod
	And
	Or
	Xor
)

var builtinNames = [...]string{
	"another function", Sum: "Sum", Min: "Min", Max: "Max", Prod: "Prod", And: "And", Or: "Or", Xor: "Xor",
}

// String returns the function's name.
func (b Builtin) String() string { return builtinNames[int(b)%len(builtinNames)] }
