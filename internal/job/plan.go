package job

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"strings"

	"nxwriter/internal/config"
	"nxwriter/internal/job/jobstore"
	"nxwriter/internal/job/outputdir"
	"nxwriter/internal/ndarray"
	"nxwriter/internal/protocol/command"
	"nxwriter/internal/protocol/report"
	"nxwriter/internal/structure"
	"nxwriter/streammaster"
	"nxwriter/writer"
)

const (
	maxStructureErrors   = 10
	maxStructureWarnings = 200
)

// Plan is a start command whose structure has been parsed and accepted.
type Plan struct {
	command.Command
	structure *structure.Structure
	// These are set by RestrictToShard.
	shard      jobstore.Shard
	masterPath string
}

// NewPlan parses a start's structure. An invalid node is an error unless the command's dialect drops such nodes.
func NewPlan(start command.Command) (*Plan, error) {
	plan := &Plan{Command: start, structure: structure.Parse(start.Structure)}
	plan.Structure = nil
	var messages []string
	for _, problem := range plan.structure.Problems {
		if problem.Severity == structure.Fatal || problem.Severity == structure.Fault && !start.Dialect.DropsInvalidNodes {
			messages = append(messages, problem.Error())
		}
	}
	if len(messages) > 0 {
		return nil, errors.New(strings.Join(report.Abridge(messages, maxStructureErrors), "; "))
	}
	return plan, nil
}

// ApplyDefaults completes a start with the settings for data files and shards.
func ApplyDefaults(start command.Command, settings config.Job) command.Command {
	start.MaxDataFileBytes = cmp.Or(start.MaxDataFileBytes, settings.MaxDataFileBytes, new(int64))
	start.ShardCount = cmp.Or(start.ShardCount, settings.ShardCount)
	return start
}

// configureDataFiles sets the size limit of data files, which a sharded run has even without a limit.
func (p *Plan) configureDataFiles(options writer.Options) writer.Options {
	options.DataFiles.Shard, options.DataFiles.MasterPath = p.shard.Number, p.masterPath
	if p.MaxDataFileBytes != nil && *p.MaxDataFileBytes > 0 {
		options.DataFiles.MaxBytes = *p.MaxDataFileBytes
	} else if p.ShardCount > 1 {
		options.DataFiles.MaxBytes = math.MaxInt64
	}
	return options
}

// NewWriterOptions returns the options that follow from the settings.
func NewWriterOptions(settings config.Job, budget *streammaster.Budget, serviceID string) writer.Options {
	return writer.Options{
		Memory: budget.Half, Compression: settings.Compression, FileMode: settings.FileMode, DataFiles: writer.DataFileOptions{ServiceID: serviceID},
	}
}

// CreateTask writes the static part of the structure to an empty file, and takes ownership of its handle.
func (p *Plan) CreateTask(handle *os.File, templatePrefix string, options writer.Options) (task streammaster.FileWriterTask, err error) {
	if p.Instrument != "" {
		template, err := outputdir.OpenTemplate(templatePrefix, p.Instrument)
		if err != nil {
			handle.Close()
			return task, err
		}
		defer template.Close()
		options.Template = template
	}
	jobstore.MarkWriting(handle)
	file, err := writer.Create(handle, p.structure, writer.Window{Start: p.Start, Stop: p.Stop}, p.configureDataFiles(options))
	if err != nil && p.Instrument != "" {
		err = fmt.Errorf("%w (the file began as the template %q)", err, p.Instrument)
	}
	if err != nil {
		return task, err
	}
	return p.newTask(file), nil
}

func (p *Plan) newTask(file *writer.File) streammaster.FileWriterTask {
	var warnings []string
	for _, problem := range p.structure.Problems {
		if problem.Severity >= structure.Warning && (problem.Link == "" || !file.HasLink(problem.Link)) {
			warnings = append(warnings, problem.Error())
		}
	}
	p.structure.Walk(func(_ string, group *structure.Group) {
		for _, dataset := range group.Datasets { // the values are in the file, and may be large
			dataset.Value = ndarray.Array{}
		}
	})
	task := streammaster.FileWriterTask{
		JobID: p.JobID, FileName: p.FileName, File: file, Window: writer.Window{Start: p.Start, Stop: p.Stop},
		Warnings: slices.Clip(report.Abridge(warnings, maxStructureWarnings)), Failures: p.structure.DroppedStreams,
	}
	p.configureShards(&task)
	return task
}
