"""The settings that make a CPU quiet. ocishim reads them and words them, and never applies one."""
