// Plays the frames of a timeline, which come in parts of a few seconds. A row is a frame's place among them.
// Until a part has come, the frame is fetched as a still. `row` is where the user has asked to be, and `shown`, which
// the labels follow, is the row whose picture is on the screen.
import { address, fill, make, problem, request, sessionPath } from "./page.js";

const AHEAD_S = 6;
const BEHIND_S = 30;
const H264 = 'video/mp4; codecs="avc1.640028"';
const HEVC = 'video/mp4; codecs="hev1.1.6.L120.90"';
const Source = globalThis.MediaSource ?? globalThis.ManagedMediaSource;
const once = (target, name) => new Promise((resolve) => target.addEventListener(name, resolve, { once: true }));

export class Player extends EventTarget {
  row = 0;
  shown = null;
  #timeline; #look; #signal; #video; #still; #notice; #stream;
  speed = 1;
  #isFetchingStill = false;
  #takesHevc = Boolean(Source?.isTypeSupported(HEVC));

  constructor(timeline, { row = 0, look = {}, signal }) {
    super();
    [this.#timeline, this.#signal, this.row] = [timeline, signal, row];
    this.#video = make("video", { muted: true, playsInline: true, disableRemotePlayback: true, ariaLabel: timeline.session });
    this.#still = make("canvas", { hidden: true });
    this.#notice = make("div");
    const screen = make("div", { className: "screen", onclick: () => this.toggle() }, this.#video, this.#still);
    screen.style.aspectRatio = `${timeline.size[1]} / ${timeline.size[0]}`;
    this.node = make("div", {}, screen, this.#notice);
    this.#follow(this.#video);
    signal.addEventListener("abort", () => this.#close());
    this.setLook(look);
  }

  get rows() { return this.#timeline.frames.length; }
  get isPlaying() { return !this.#video.paused; }

  // `look` may have `depth` and `skeletons`.
  setLook(look) {
    const wasPlaying = this.isPlaying;
    this.#look = look;
    this.#close();
    fill(this.#notice);
    if (Source?.isTypeSupported(H264)) this.#open();
    else this.#fail("this browser plays no H.264. You can still step through the frames.");
    this.setSpeed(this.speed);
    this.seek(this.row);
    if (wasPlaying) this.play();
  }

  setSpeed(speed) {
    this.speed = speed;
    const rate = Math.min(16, Math.max(1 / 16, (speed * this.#timeline.fps) / this.#timeline.video_fps));
    this.#video.defaultPlaybackRate = this.#video.playbackRate = rate;
  }

  seek(row) {
    this.row = Math.max(0, Math.min(this.rows - 1, row));
    // The middle of the frame's period, which no rounding can turn into its neighbour.
    if (this.#stream) this.#video.currentTime = (this.row + 0.5) / this.#timeline.video_fps;
    if (!this.#isBuffered(this.row)) this.#showStill();
    this.#feed();
    this.dispatchEvent(new Event("move"));
  }

  play() {
    if (!this.#stream) return;
    if (this.row === this.rows - 1) this.seek(0);
    this.#video.play().catch(() => {});
  }

  pause() {
    if (!this.isPlaying) return;
    this.#video.pause();
    // The clock has run on a little since the last picture was reported.
    this.seek(this.row);
  }

  toggle() {
    if (this.isPlaying) this.pause();
    else this.play();
  }

  #follow(video) {
    const rowAt = (seconds, round) => Math.min(this.rows - 1, round(seconds * this.#timeline.video_fps));
    const onPicture = (_, { mediaTime }) => {
      if (this.isPlaying && !video.seeking) {
        this.#show((this.row = rowAt(mediaTime, Math.round)));
        this.#feed();
      }
      video.requestVideoFrameCallback(onPicture);
    };
    video.requestVideoFrameCallback(onPicture);
    video.onseeked = () => video.seeking || this.#show(rowAt(video.currentTime, Math.floor));
    video.onended = () => this.#show((this.row = this.rows - 1));
    // A hidden tab reports no pictures.
    video.onwaiting = () => {
      if (document.hidden && !video.seeking) this.pause();
    };
    video.onplay = video.onpause = () => this.dispatchEvent(new Event("move"));
    video.onerror = () => this.#cannotPlay(`this browser cannot play the video (${video.error.message}).`);
  }

  #show(row, { isStill = false } = {}) {
    this.#still.hidden = !isStill;
    this.shown = row;
    this.dispatchEvent(new Event("move"));
  }

  #address(file, first, last, more = {}) {
    const { session, frames, matched_only: matched } = this.#timeline;
    const query = { first_frame: frames[first], last_frame: frames[last], matched, ...this.#look, ...more };
    return address(`${sessionPath(session)}/${file}`, query);
  }

  async #showStill() {
    if (this.#isFetchingStill) return;
    this.#isFetchingStill = true;
    const [row, look] = [this.row, this.#look];
    try {
      const response = await request(this.#address("picture.jpg", row, row), { signal: this.#signal });
      const picture = await createImageBitmap(await response.blob());
      const videoHasIt = this.#stream && this.#video.readyState >= HTMLMediaElement.HAVE_CURRENT_DATA && !this.#video.seeking;
      if (!videoHasIt) {
        Object.assign(this.#still, { width: picture.width, height: picture.height }).getContext("2d").drawImage(picture, 0, 0);
        this.#show(row, { isStill: true });
      }
    } catch (error) {
      // The labels need no video. They go with an empty screen, and never with another frame's picture.
      this.#still.width = 0;
      this.#show(row, { isStill: true });
      this.#fail(error.message);
    }
    this.#isFetchingStill = false;
    if (this.#signal.aborted) return;
    if ((row !== this.row || look !== this.#look) && !this.#isBuffered(this.row)) this.#showStill();
    else this.#feed();
  }

  #open() {
    const source = new Source();
    // The buffer holds one unbroken run of parts, from `first` to before `next`.
    this.#stream = { source, opened: once(source, "sourceopen"), closing: new AbortController(), first: 0, next: 0 };
    this.#video.src = URL.createObjectURL(source);
  }

  #close() {
    this.#stream?.closing.abort();
    this.#stream = null;
    URL.revokeObjectURL(this.#video.src);
    this.#video.removeAttribute("src");
    this.#video.load();
  }

  #partOf(row) {
    return this.#timeline.parts.findIndex(([, last]) => row <= last);
  }

  #isBuffered(row) {
    const part = this.#partOf(row);
    return Boolean(this.#stream) && this.#stream.first <= part && part < this.#stream.next;
  }

  async #feed() {
    const stream = this.#stream;
    // The still comes first, and has the server to itself.
    if (!stream || stream.isFeeding || this.#isFetchingStill) return;
    stream.isFeeding = true;
    try {
      await stream.opened;
      while (stream === this.#stream && (await this.#addPart(stream)));
    } catch (error) {
      if (stream === this.#stream) this.#cannotPlay(error.message);
    }
    stream.isFeeding = false;
  }

  // Gives whether there may be more to do.
  async #addPart(stream) {
    const { parts, video_fps: fps } = this.#timeline;
    const startS = (part) => parts[part][0] / fps;
    const remove = (endS) => {
      stream.buffer.remove(0, endS);
      return once(stream.buffer, "updateend");
    };
    const wanted = this.#partOf(this.row);
    if (wanted < stream.first || wanted > stream.next) {
      stream.first = stream.next = wanted;
      if (stream.buffer) await remove(Infinity);
      return true;
    }
    if (stream.first < wanted - 1 && startS(stream.first + 1) < this.row / fps - BEHIND_S) {
      // Short of the next part's keyframe, which must stay.
      await remove(startS(++stream.first) - 0.5 / fps);
      return true;
    }
    if (stream.next === parts.length) {
      if (stream.source.readyState === "open") stream.source.endOfStream();
      return false;
    }
    // A decoder gives up a part's last frames only once it has the next part.
    if (stream.next > wanted + 1 && startS(stream.next) > this.row / fps + AHEAD_S) return false;
    const plays = this.#takesHevc ? "h264,hevc" : "h264";
    const response = await request(this.#address("part.mp4", ...parts[stream.next], { plays }), { signal: stream.closing.signal });
    const [type, content] = [response.headers.get("content-type"), await response.arrayBuffer()];
    if (stream.buffer) stream.buffer.changeType(type);
    else {
      stream.source.duration = this.rows / fps;
      stream.buffer = stream.source.addSourceBuffer(type);
      // So that a part's first frame lands at the offset, whatever time its file gives it.
      stream.buffer.mode = "sequence";
    }
    stream.buffer.timestampOffset = startS(stream.next);
    stream.buffer.appendBuffer(content);
    await once(stream.buffer, "updateend");
    stream.next += 1;
    return true;
  }

  #cannotPlay(why) {
    // A browser may claim HEVC and then refuse a profile of it.
    if (this.#takesHevc) {
      this.#takesHevc = false;
      return this.setLook(this.#look);
    }
    this.#close();
    this.#fail(why);
    this.#showStill();
  }

  #fail(why) {
    if (!this.#signal.aborted && !this.#notice.hasChildNodes()) fill(this.#notice, problem(why));
  }
}
