// Package mcaflag gives a command the flags "--mca name value" and "--config
// file". The flag parser allows one word after a flag, so such a command parses
// its own arguments:
//
//	mca := mcaflag.Add(cmd)
//	cmd.RunE = func(cmd *cobra.Command, args []string) error {
//		args, err := mca.Parse(args) // or ParseUntilProgram
//		if err != nil {
//			return err // cobra turns the error for --help into help
//		}
//		set, err := params.Load(mca.Options()...) // or params.Environ
//		...
//	}
package mcaflag

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/gomca/gomca/params"
)

// Flags holds one command's --mca and --config flags.
type Flags struct {
	cmd      *cobra.Command
	settings []string // name=value
	config   string
}

// Add declares the flags on cmd and turns cobra's own parsing off.
func Add(cmd *cobra.Command) *Flags {
	f := &Flags{cmd: cmd}
	cmd.DisableFlagParsing = true
	cmd.Flags().StringArrayVar(&f.settings, "mca", nil, "set a parameter, as `name value` (repeatable)")
	cmd.Flags().StringVar(&f.config, "config", "", "read parameters from `file` (name = value lines, or YAML)")
	return f
}

// Parse parses all of the command's flags, wherever they stand, and returns
// the other arguments. For --help it returns [pflag.ErrHelp].
func (f *Flags) Parse(args []string) ([]string, error) { return f.parse(args, true) }

// ParseUntilProgram is like Parse, but stops at the first argument that is not
// a flag: that one and all after it are returned untouched.
func (f *Flags) ParseUntilProgram(args []string) ([]string, error) { return f.parse(args, false) }

// Options returns what the parsed flags say, for [params.Load] or [params.Environ].
func (f *Flags) Options() []params.Option {
	opts := []params.Option{params.File(f.config)}
	for _, setting := range f.settings {
		name, value, _ := strings.Cut(setting, "=")
		opts = append(opts, params.Flag(name, value))
	}
	return opts
}

func (f *Flags) parse(args []string, interspersed bool) ([]string, error) {
	flags := f.cmd.Flags()
	flags.SetInterspersed(interspersed)
	args, err := join(flags, args, interspersed)
	if err == nil {
		err = flags.Parse(args)
	}
	if err != nil {
		return nil, f.cmd.FlagErrorFunc()(f.cmd, err)
	}
	if help, err := flags.GetBool("help"); err == nil && help {
		return nil, pflag.ErrHelp
	}
	return flags.Args(), nil
}

var errIncomplete = errors.New("--mca takes a name and a value, as in --mca transport self,sm")

// join rewrites each "--mca name value" as the one word "--mca=name=value". It
// also takes "--mca name=value" and mpirun's "-mca" and "-np".
func join(flags *pflag.FlagSet, args []string, interspersed bool) ([]string, error) {
	var out []string
	for len(args) > 0 {
		arg := args[0]
		if arg == "--" || !interspersed && (arg == "-" || !strings.HasPrefix(arg, "-")) {
			break
		}
		args = args[1:]
		if (arg == "-np" || arg == "--np") && flags.ShorthandLookup("n") != nil {
			arg = "-n"
		}
		setting, attached := strings.CutPrefix(arg, "--mca=")
		if !attached && arg != "--mca" && arg != "-mca" {
			out = append(out, arg)
			if takesNextWord(flags, arg) && len(args) > 0 {
				out, args = append(out, args[0]), args[1:]
			}
			continue
		}
		if !attached {
			if len(args) == 0 || strings.HasPrefix(args[0], "-") {
				return nil, errIncomplete
			}
			setting, args = args[0], args[1:]
		}
		if !strings.Contains(setting, "=") {
			if len(args) == 0 || strings.HasPrefix(args[0], "--") {
				return nil, fmt.Errorf("%q has no value: %w", setting, errIncomplete)
			}
			setting, args = setting+"="+args[0], args[1:]
		}
		out = append(out, "--mca="+setting)
	}
	return append(out, args...), nil
}

// takesNextWord reports whether arg is a flag whose value is the next argument.
func takesNextWord(flags *pflag.FlagSet, arg string) bool {
	if name, long := strings.CutPrefix(arg, "--"); long {
		flag := flags.Lookup(name)
		return flag != nil && flag.NoOptDefVal == ""
	}
	letters, short := strings.CutPrefix(arg, "-")
	for i := 0; short && i < len(letters); i++ {
		if flag := flags.ShorthandLookup(letters[i : i+1]); flag == nil || flag.NoOptDefVal == "" {
			return flag != nil && i == len(letters)-1
		}
	}
	return false
}
