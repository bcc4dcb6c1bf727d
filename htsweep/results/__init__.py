"""From tarballs to merged files, tables and figures."""
