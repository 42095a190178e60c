package report

import (
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
)

const lineWidth = 100

// WriteText writes the report for people: a table of components if there are
// several, then the details.
func (r *Report) WriteText(w io.Writer) error {
	var p page
	p.overview(r.Frameworks)
	for _, f := range r.Frameworks {
		p.framework(f)
	}
	switch {
	case r.selection && len(r.Parameters) == 0:
		p.line(0, "Every parameter has its default value.")
	case r.selection:
		p.parameters(0, r.Parameters)
	case len(r.Parameters) > 0:
		p.heading(0, general)
		p.parameters(2, r.Parameters)
	}
	if len(r.Unused) > 0 {
		p.heading(0, "settings that have no effect")
		for _, u := range r.Unused {
			p.line(2, u.Message)
		}
	}
	_, err := io.WriteString(w, p.String())
	return err
}

type page struct{ strings.Builder }

func (p *page) overview(frameworks []Framework) {
	var rows []string
	for _, f := range frameworks {
		for _, c := range f.Components {
			rows = append(rows, fmt.Sprintf("%s\t%s\t%d\t%s\n", f.Name, c.Name, c.Priority, status(f, c)))
		}
	}
	if len(rows) < 2 {
		return
	}
	table := tabwriter.NewWriter(p, 0, 0, 2, ' ', 0)
	fmt.Fprint(table, "FRAMEWORK\tCOMPONENT\tPRIORITY\tSTATUS\n", strings.Join(rows, ""))
	_ = table.Flush() // a strings.Builder never fails
}

func status(f Framework, c Component) string {
	switch {
	case !c.Available:
		return "cannot run here: " + c.Reason
	case !c.Selected && f.Error == "":
		return "left out by the parameter " + f.Name
	default:
		return strings.Join(append([]string{"available"}, c.Notes...), "; ")
	}
}

func (p *page) framework(f Framework) {
	p.heading(0, fmt.Sprintf("%s%s, interface version %d", f.Name, also(f.Synonyms), f.Version))
	p.paragraph(2, f.Help)
	p.parameters(2, f.Parameters)
	for _, c := range f.Components {
		p.heading(2, f.Name+" "+c.Name+also(c.Synonyms))
		p.paragraph(4, c.Help)
		p.paragraph(4, "status: "+status(f, c))
		if len(c.Abilities) > 0 {
			names := make([]string, len(c.Abilities))
			for i, ability := range c.Abilities {
				names[i] = string(ability)
			}
			p.paragraph(4, "abilities: "+strings.Join(names, ", "))
		}
		p.parameters(4, c.Parameters)
	}
}

func (p *page) parameters(indent int, list []Parameter) {
	for _, param := range list {
		origin := param.Origin
		if param.Source != "default" {
			origin = fmt.Sprintf("from %s; default %s", origin, visible(param.Default))
		}
		p.line(indent, fmt.Sprintf("%s = %s  (%s)", param.Name, visible(param.Value), origin))
		p.paragraph(indent+4, param.Help)
		kind := param.Type
		if param.Range != "" {
			kind += ": " + param.Range
		}
		p.paragraph(indent+4, kind+also(param.Synonyms))
	}
}

func also(synonyms []string) string {
	if len(synonyms) == 0 {
		return ""
	}
	return " (also " + strings.Join(synonyms, ", ") + ")"
}

// visible quotes a value that would otherwise not show as it is.
func visible(value string) string {
	if quoted := strconv.Quote(value); value == "" || value != strings.TrimSpace(value) || quoted != `"`+value+`"` {
		return quoted
	}
	return value
}

func (p *page) heading(indent int, text string) {
	if p.Len() > 0 {
		p.line(0, "")
	}
	p.line(indent, text)
}

func (p *page) line(indent int, text string) { fmt.Fprintf(p, "%*s%s\n", indent, "", text) }

// paragraph writes text folded between words to lineWidth.
func (p *page) paragraph(indent int, text string) {
	line := ""
	for word := range strings.FieldsSeq(text) {
		switch {
		case line == "":
			line = word
		case indent+len(line)+1+len(word) > lineWidth:
			p.line(indent, line)
			line = word
		default:
			line += " " + word
		}
	}
	if line != "" {
		p.line(indent, line)
	}
}
