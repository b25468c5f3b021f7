# Listens on the given ports inside a container, and reports what the container uses.
# relay.py is the other end. This needs only the modules of Debian's perl-base.
use strict;
use IO::Select;
use IO::Socket::INET;

$SIG{$_} = 'IGNORE' for qw(PIPE TERM INT HUP);
$| = 1;
my ($input, $last_number, $measured_at, %connections) = ('', 0, 0);
my @listeners = map {
    IO::Socket::INET->new(LocalAddr => "127.0.0.1:$_", Listen => 200, ReuseAddr => 1, Blocking => 0)
        or do { warn "port $_: $!\n"; exit 78 }
} @ARGV;

sub send_frame { print pack('a N N/a*', @_) }

sub read_file {
    open my $file, '<', shift or return '';
    local $/;
    return <$file> // '';
}

sub measure {
    my ($tasks, $kilobytes) = (0, 0);
    opendir my $processes, '/proc' or return;
    for my $pid (grep /^\d+$/, readdir $processes) {
        my %status = read_file("/proc/$pid/status") =~ /^(\w+):\s+(\d+)/mg;
        my %maps = read_file("/proc/$pid/smaps_rollup") =~ /^(\w+):\s+(\d+)/mg;
        $tasks += $status{Threads};
        $kilobytes += $maps{Pss} - $maps{Pss_File} + $maps{SwapPss}
            || $status{RssAnon} + $status{RssShmem} + $status{VmSwap};
    }
    send_frame('U', 0, sprintf "tasks %d\nmemory %d\n", $tasks, 1024 * $kilobytes);
}

sub read_frames {
    sysread STDIN, $input, 1 << 20, length $input or exit;
    while (length $input >= 9) {
        my ($kind, $number, $size) = unpack 'a N N', $input;
        last if length $input < 9 + $size;
        my $payload = substr substr($input, 0, 9 + $size, ''), 9;
        my $connection = $connections{$number} or next;
        if ($kind eq 'A') {
            $connection->{$size ? 'sent_all' : 'may_read'} = 1;
        } elsif ($size) {
            $connection->{unwritten} = $payload;
        } else {
            shutdown $connection->{socket}, 1;
            $connection->{received_all} = 1;
        }
    }
}

sub accept_from {
    my $socket = $_[0]->accept or return;
    $socket->blocking(0);
    setsockopt $socket, Socket::IPPROTO_TCP(), Socket::TCP_NODELAY(), 1;
    $last_number++;
    $connections{$last_number} = {socket => $socket, number => $last_number, may_read => 1};
    send_frame('O', $last_number, $_[0]->sockport);
}

sub read_from {
    my $connection = shift;
    my $size = sysread $connection->{socket}, my $data, 1 << 18;
    return if !defined $size && $!{EAGAIN};
    @$connection{qw(may_read sent_all)} = (0, !$size);
    send_frame('D', $connection->{number}, $size ? $data : '');
}

sub write_to {
    my $connection = shift;
    my $size = syswrite $connection->{socket}, $connection->{unwritten};
    return if !defined $size && $!{EAGAIN};
    substr $connection->{unwritten}, 0, $size // length $connection->{unwritten}, '';
    return if length $connection->{unwritten};
    send_frame('A', $connection->{number}, defined $size ? '' : 'closed');
}

send_frame('R', 0, '');
while (1) {
    my %by_socket = map { $_->{socket} => $_ } values %connections;
    my @reading = map $_->{socket}, grep $_->{may_read}, values %connections;
    my @writing = map $_->{socket}, grep length $_->{unwritten}, values %connections;
    my $readers = IO::Select->new(\*STDIN, @reading, keys %connections < 256 ? @listeners : ());
    my ($readable, $writable) = IO::Select->select($readers, IO::Select->new(@writing), undef, 0.5);
    write_to($by_socket{$_}) for @{$writable // []};
    for (@{$readable // []}) {
        $_ == \*STDIN ? read_frames() : $by_socket{$_} ? read_from($by_socket{$_}) : accept_from($_);
    }
    delete @connections{map $_->{number}, grep $_->{sent_all} && $_->{received_all}, values %connections};
    measure(), $measured_at = time if time != $measured_at;
}
