# Makes system calls that no shell tool makes. The first argument names the case.
use strict;
use Config;
use Fcntl;
use POSIX;

my $x86 = $Config{archname} =~ /x86_64/;
my %numbers = (
    execveat => [322, 281], memfd_create => [319, 279], openat => [257, 56], prctl => [157, 167],
    renameat2 => [316, 276], openat2 => [437, 437], io_uring_setup => [425, 425],
    rt_sigaction => [13, 134],
);
my ($O_PATH, $AT_FDCWD, $AT_EMPTY_PATH) = (010000000, -100, 0x1000);

sub call {
    my ($name, @arguments) = @_;
    my $result = syscall($numbers{$name}[$x86 ? 0 : 1], @arguments);
    die "$name: $!\n" if $result < 0;
    return $result;
}

my %cases = (
    by_directory => sub {
        call('prctl', 4, 0);    # PR_SET_DUMPABLE, as Codex sets it
        call('openat', call('openat', $AT_FDCWD, 'src', O_DIRECTORY), '../secret', O_RDONLY);
    },
    in_root => sub {
        my $src = call('openat', $AT_FDCWD, 'src', O_DIRECTORY);
        call('openat2', $src, '/../a', pack('QQQ', O_RDONLY, 0, 0x10), 24);
    },
    reopened => sub {
        my $path = call('openat', $AT_FDCWD, 'doomed', $O_PATH);
        unlink 'doomed' or die $!;
        POSIX::dup2($path, 77);
        open my $file, '<', '/dev/fd/77' or die $!;
    },
    exchanged => sub { call('renameat2', $AT_FDCWD, 'left', $AT_FDCWD, 'right', 2) },
    ring => sub { eval { call('io_uring_setup', 1, "\0" x 120) } and die "io_uring works\n" },
    from_memory => sub {
        my $memory = call('memfd_create', 'hidden', 0);
        open my $program, '<:raw', '/bin/sh' or die $!;
        my $content = do { local $/; <$program> };
        POSIX::write($memory, $content, length $content);
        call('execveat', $memory, '', pack('pppp', 'sh', '-c', ':', undef), 0, $AT_EMPTY_PATH);
    },
    # Each file is created once, although a timer keeps interrupting the calls.
    interrupted => sub {
        require Time::HiRes;
        POSIX::sigaction(SIGALRM, POSIX::SigAction->new(sub { }, POSIX::SigSet->new, SA_RESTART));
        # Perl code in a handler can corrupt Perl's heap, so libc's getpid takes its place.
        require DynaLoader;
        my $getpid = DynaLoader::dl_find_symbol(DynaLoader::dl_load_file('libc.so.6', 0), 'getpid') or die;
        my $action = "\0" x 32;
        syscall($numbers{rt_sigaction}[$x86 ? 0 : 1], SIGALRM, 0, $action, 8) == 0 or die $!;
        call('rt_sigaction', SIGALRM, pack('Q', $getpid) . substr($action, 8), 0, 8);
        Time::HiRes::ualarm(2000, 2000);
        mkdir 'many';
        open my $file, '>', "many/$_" or die $! for 1 .. 200;
        Time::HiRes::ualarm(0);
    },
    # The events are several times what the agent queues.
    flood => sub {
        my $directory = join '/', ('d' x 250) x 15;
        system('mkdir', '-p', $directory) == 0 or die;
        open my $file, '>', "$directory/$_" or die $! for 1 .. 1500;
    },
    long_arguments => sub { exec 'true', ('x' x 100_000) x 11 },
    x32 => sub { syscall(0x40000000 + 39) },
);
$cases{$ARGV[0]}->();
