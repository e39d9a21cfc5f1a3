batchd.conf(5)

# NAME

batchd.conf - settings of the batchd inference server

# SYNOPSIS

_/etc/batchd/batchd.conf_

# DESCRIPTION

An INI file, which *batchd serve -c* _FILE_ reads and *batchd check -c* _FILE_
validates. Every key is optional, and can also be given as
*--set* _SECTION_._KEY_=_VALUE_. After a change, run *systemctl reload batchd*
or send SIGHUP.

Names that end in .md are pages of the manual, in _/usr/share/doc/batchd/docs_.

@SECTIONS@

# EXAMPLE

```
[server]
models = /var/lib/batchd/models

[model ranker]
timeout = 50ms   ; this model only
```

# SEE ALSO

*batchd*(1)
