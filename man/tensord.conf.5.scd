tensord.conf(5)

# NAME

tensord.conf - settings of the tensor daemon

# SYNOPSIS

_/etc/tensord/tensord.conf_

# DESCRIPTION

Each line is _KEY_ = _VALUE_, where the key is the name of a flag of
*tensord*(8) without its leading dashes. A comment starts with *#*. The file
is UTF-8, with or without a byte order mark.

The instance *tensord@*_NAME_ reads _/etc/tensord/NAME.conf_, and a user's
service reads _~/.config/tensord/tensord.conf_.

# EXAMPLE

The file as it is installed:

; file systemd/tensord.conf

# SEE ALSO

*tensord*(8)
