package config

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"nxwriter/internal/kafka"
)

// Apply sets the flags that the command line did not: first from the
// environment (PREFIX_FLAG_NAME), then from the file of ConfigFlag. Kafka
// properties merge key by key. Call it once cobra has parsed the command line.
func Apply(cmd *cobra.Command, envPrefix string) (warnings []string, err error) {
	if err := applyEnvironment(cmd.Flags(), strings.TrimSuffix(envPrefix, "_")+"_"); err != nil {
		return nil, err
	}
	if path := getConfigPath(cmd.Flags()); path != "" {
		return applyFile(cmd, path)
	}
	return nil, nil
}

func getConfigPath(fs *pflag.FlagSet) string {
	if flag := fs.Lookup(configFlag); flag != nil {
		return flag.Value.String()
	}
	return ""
}

func applyEnvironment(fs *pflag.FlagSet, prefix string) (err error) {
	fs.VisitAll(func(flag *pflag.Flag) {
		name := prefix + strings.ToUpper(strings.ReplaceAll(flag.Name, "-", "_"))
		var items []string
		switch value := os.Getenv(name); {
		case flag.Name == propertiesFlag:
			items = append(splitList(value), readEnvironmentProperties(name+"_")...)
		case value == "" || isAction(flag):
			return
		case isList(flag):
			items = splitList(value)
		default:
			items = []string{value}
		}
		if cause := setIfUnset(flag, items); cause != nil {
			err = errors.Join(err, fmt.Errorf("%s: %w", name, cause))
		}
	})
	return err
}

// readEnvironmentProperties reads PREFIX_SASL_PASSWORD as sasl.password, and takes
// its value verbatim, so that a secret needs no quoting.
func readEnvironmentProperties(prefix string) (pairs []string) {
	for _, variable := range os.Environ() {
		rest, hasPrefix := strings.CutPrefix(variable, prefix)
		if name, value, _ := strings.Cut(rest, "="); hasPrefix && value != "" {
			pairs = append(pairs, strings.ToLower(strings.ReplaceAll(name, "_", ".")), value)
		}
	}
	return pairs
}

// assignment holds the values that a config file sets for one flag.
type assignment struct {
	entry
	items []string
}

func applyFile(cmd *cobra.Command, path string) (warnings []string, err error) {
	entries, err := readConfig(path)
	if err != nil {
		return nil, err
	}
	flags, commands := collectNames(cmd.Root())
	commandValues, globalValues := map[string]*assignment{}, map[string]*assignment{}
	for _, e := range entries {
		if name := normalizeKey(e.key); flags[name] {
			e.key = name
		}
		var warning string
		switch flag := cmd.Flags().Lookup(e.key); {
		case !flags[e.key] && e.value == "": // the key is not quoted, because it may be a password
			warning = "the line sets nothing and is ignored"
		case e.section != "" && !commands[e.section]:
			warning = fmt.Sprintf("%s is ignored, because its section [%s] is not the name of a command", e.key, e.section)
		case !flags[e.key]:
			warning, err = diagnoseUnknownKey(e.key, flags)
		case flag == nil || isAction(flag):
		case e.section == "":
			err = addAssignment(globalValues, flag, e)
		case e.section == cmd.Name():
			err = addAssignment(commandValues, flag, e)
		}
		if err != nil {
			return nil, fmt.Errorf("%s:%d: %w", path, e.line, err)
		}
		if warning != "" {
			warnings = append(warnings, fmt.Sprintf("%s:%d: %s", path, e.line, warning))
		}
	}
	for _, layer := range []map[string]*assignment{commandValues, globalValues} {
		for _, key := range slices.Sorted(maps.Keys(layer)) {
			if err := setIfUnset(cmd.Flags().Lookup(key), layer[key].items); err != nil {
				return nil, fmt.Errorf("%s:%d: %s: %w", path, layer[key].line, key, err)
			}
		}
	}
	return warnings, nil
}

// normalizeKey converts a key with capitals, underscores or leading dashes to a flag name.
func normalizeKey(key string) string {
	return strings.ToLower(strings.ReplaceAll(strings.TrimLeft(key, "-"), "_", "-"))
}

func addAssignment(layer map[string]*assignment, flag *pflag.Flag, e entry) error {
	items := splitList(e.value)
	if !isList(flag) {
		items = []string{cmp.Or(unquote(e.value), flag.NoOptDefVal)}
	}
	switch earlier := layer[e.key]; {
	case earlier == nil:
		layer[e.key] = &assignment{e, items}
	case isList(flag):
		earlier.items = append(earlier.items, items...)
	case earlier.items[0] != items[0]:
		return fmt.Errorf("%s has another value on line %d", e.key, earlier.line)
	}
	return nil
}

// setIfUnset sets a flag, unless a source of higher precedence has set it.
func setIfUnset(flag *pflag.Flag, items []string) error {
	if p, ok := flag.Value.(*properties); ok {
		return p.mergePairs(items)
	}
	if flag.Changed {
		return nil
	}
	for _, item := range items {
		if err := flag.Value.Set(item); err != nil {
			return fmt.Errorf("invalid value %q: %w", item, err)
		}
	}
	flag.Changed = true
	return nil
}

func isAction(flag *pflag.Flag) bool { return flag.Name == "help" || flag.Name == "version" }

func isList(flag *pflag.Flag) bool {
	switch flag.Value.(type) {
	case *addresses, *properties, pflag.SliceValue:
		return true
	}
	return false
}

// collectNames returns the names of all of a program's flags and commands.
func collectNames(root *cobra.Command) (flags, commands map[string]bool) {
	flags, commands = map[string]bool{}, map[string]bool{}
	for queue := []*cobra.Command{root}; len(queue) > 0; queue = append(queue[1:], queue[0].Commands()...) {
		commands[queue[0].Name()] = true
		queue[0].LocalFlags().VisitAll(func(flag *pflag.Flag) {
			if _, isRemoved := flag.Value.(removedFlag); !isRemoved {
				flags[flag.Name] = true
			}
		})
	}
	return flags, commands
}

// diagnoseUnknownKey returns an error if ignoring the key would change the files or weaken security, and otherwise a warning.
func diagnoseUnknownKey(key string, flags map[string]bool) (warning string, err error) {
	if old, ok := removedFlags[key]; ok {
		if old.ignorable {
			return fmt.Sprintf("%s is ignored: %v", key, old), nil
		}
		return "", fmt.Errorf("%s: %w", key, old)
	}
	if kafka.IsSecurityKey(key) {
		return "", fmt.Errorf("%s is a Kafka property; write %s=%[1]s VALUE", key, propertiesFlag)
	}
	warning = fmt.Sprintf("unknown key %q is ignored", key)
	normalizedKey := normalizeKey(key)
	minDistance, suggestion := len(normalizedKey)/3+1, ""
	for _, name := range slices.Sorted(maps.Keys(flags)) {
		if distance := levenshtein.ComputeDistance(normalizedKey, name); distance < minDistance {
			minDistance, suggestion = distance, fmt.Sprintf("; did you mean %q?", name)
		}
	}
	return warning + suggestion, nil
}
