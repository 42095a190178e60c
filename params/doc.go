// Package params holds gomca's run-time parameters: their typed declarations,
// the sources of their values, and the parsing in between.
//
// An owner makes a [Param] with a constructor such as [Size], and adds it to
// the process-wide table with [Declare] (a component leaves that to the
// registry). Help texts are lower-case phrases without a full stop.
//
// A program calls [Load] for a [Set], an immutable snapshot of what the user
// wrote, and [Param.Get] reads one typed value from it.
//
// The sources, from lowest to highest, are:
//
//  1. the default;
//  2. /etc/gomca/params.conf;
//  3. gomca/params.conf in the user's configuration folder;
//  4. the file named by [File] (--config), or else by GOMCA_CONFIG;
//  5. the program's own configuration, given by [Koanf];
//  6. GOMCA_<NAME> variables;
//  7. [Flag] (--mca name value);
//  8. [With].
//
// The highest source that mentions a parameter wins, under whichever of its
// names. Within a source the last mention wins; the environment has no order,
// so there the full name beats a synonym. An empty value restores the default.
// Names ignore case.
//
// A Set keeps the text and origin of every setting, declared or not, because
// plugins declare their parameters late. For the same reason Load does not
// complain about unknown names: [Set.Validate] does, when components are
// selected.
//
// Wherever a *Set is taken, nil means Load(). Everything here is safe for
// concurrent use, and none of it is meant for a hot path.
package params
