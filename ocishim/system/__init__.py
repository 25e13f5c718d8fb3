"""What any command needs of the system: replacing files, finding programs, asking daemons."""
