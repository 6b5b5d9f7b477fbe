#!/bin/sh
# Makes the clips in this folder again, with ffmpeg.
set -eu
cd "$(dirname "$0")"

tone() {
    wave='0.5*sin(2*PI*440*t)'
    source="aevalsrc=$wave:channel_layout=$1:sample_rate=$2:duration=0.5"
    shift 2
    ffmpeg -v error -y -f lavfi -i "$source" -bitexact "$@"
}

tone mono 8000 -c:a pcm_u8 -f wav - > piped.wav
tone mono 8000 -c:a pcm_s8 mono.aiff
tone stereo 44100 -b:a 48k stereo.mp3
tone 5.1 8000 -sample_fmt s16 six-channels.flac
tone stereo 48000 -c:a libvorbis stereo.ogg
tone mono 8000 -c:a libvorbis -serial_offset 7 slow.ogg
tone stereo 44100 -b:a 48k aac.m4a
tone mono 8000 -c:a alac -sample_fmt s16p alac.m4a
tone mono 48000 -b:a 8k voice-note.opus
