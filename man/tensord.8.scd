tensord(8)

# NAME

tensord - hold tensors for the processes of a host, and run ops on them

# SYNOPSIS

*tensord* [_FLAG_]...

# DESCRIPTION

Clients connect to a Unix socket, and read large tensors through shared memory.
Everyone who can open the socket can read every tensor.

*tensord* stays in the foreground and logs to standard error. Under systemd it
keeps its named tensors through *systemctl restart*, an upgrade and a crash.
*systemctl stop* and a reboot lose them.

# OPTIONS

; flags tensord

K, M, G and T are powers of 1024.

# SIGNALS

*SIGTERM*, *SIGINT*
	Let running ops finish, end the connections, and exit.

*SIGHUP*
	Read the configuration file again. After an error the old settings stay.

# EXIT STATUS

*1*
	The daemon cannot start.

*2*
	A bad flag or configuration file.

# FILES

_/etc/tensord/tensord.conf_
	The service's settings; see *tensord.conf*(5).

_/run/tensord/tensord.sock_
	The service's socket, for the members of the group *tensord*.

_/usr/share/tensord/gpu.conf_
	A drop-in that lets the service use GPUs.

_/usr/share/doc/tensord/_
	The manual.

# SEE ALSO

*tensorctl*(1), *libtensord*(3), *tensord.conf*(5)
