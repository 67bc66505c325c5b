"""The tables of the token estimate. `benchmarks/train_tokens.py` writes this file: do not edit it."""

# The cost, in eighths of a token, of a letter (column) after another (row). "_" is the edge of a word.
PAIR_COSTS = (
    # Columns are in the order of the rows.
    "023233053003175637036094137",  # _
    "992139256794006909650199003",  # a
    "006939099409089399205099989",  # b
    "139900793690499399000099999",  # c
    "029023397009059099809999999",  # d
    "626502079929524109033960009",  # e
    "052396399099199099319099999",  # f
    "399793959599499809035989999",  # g
    "809990999294799499786299999",  # h
    "829145879889820501721918696",  # i
    "909792979189999992909399999",  # j
    "309992999795793999999993959",  # k
    "306920982199399029904029989",  # l
    "105902899899099029099999909",  # m
    "609000709299599009910999999",  # n
    "935219066990600959070020097",  # o
    "009800999199199049090199799",  # p
    "999999999999099999909099999",  # q
    "410162909592700099130979909",  # r
    "149054990894150782904199909",  # s
    "240002490094628069048599909",  # t
    "929970399999006909403399499",  # u
    "629990999099999499994999999",  # v
    "958949890099990499599999999",  # w
    "099999999799999909390999999",  # x
    "076999999199839709997199969",  # y
    "499990999499977799699929999",  # z
)

# The words and word parts that the tokenizers learned first. After a space, each is one token in all of them.
COMMON_WORDS = b"""
    a ab abandon aber abilities ability able abort about above abs absolute absolutely absor abstract abuse ac academic
    academy acc acceler accept accepted access accessible accident accommod accompl accomplish accord accordance
    according account accounts accum accur accuracy accurate accused achie achieve achieved acid acknow acknowled acqu
    acquired across act acting action actions activ active activities activity actor acts actual actually ad adam adapt
    adapter add added adding addition additional address addresses adds adj adjust adm admin administr administration
    admit adopt adopted ads adult adults adv advance advanced advant advantage advent adventure advert advertising
    advice advis advoc af aff affect affected affili afford affordable afraid after afternoon ag again against age
    agencies agency agenda agent agents ages aggress ago agre agree agreed agreement ah ahead aid aim air aircraft
    airport ak al alarm album alcohol ale alert algorithm ali align alive all alle alleg alleged alloc allow allowed
    allowing allows almost alone along alongside alpha already also alt alter altern alternative although always am
    amazing amb among amount amounts ampl an anal analy analysis ancient and android ang angle anim animal animals
    animated animation ann announced announcement annual another ans answer answered answers ant anth anti anticip
    anxiety any anymore anyone anything anyway anywhere ap apart apartment app apparent apparently appe appeal appear
    appearance appeared appears append apple applic applicable application applications applied applies apply applying
    appoint appointment appreciate appro approach approaches appropriate approval approved approx approximately apps apr
    aqu ar arc arch architect architecture are area areas aren arg args argument arguments arm arms army around arr
    arrang array arrest arrested arrival arrive arrived art article articles artist artists arts as asc ash aside ask
    asked asking asks aspect aspects ass assault assembly assert assess assessment asset assets assign assigned assist
    assistance assistant associ associated association assum assume ast async at ath atmosphere att attach attached
    attack attacks attempt attempts attend attended attention attitude attorney attract attractive attribute attributes
    au aud audience audio aug aust aut auth authentic author authorities authority authors auto autom automatic
    automatically aux av availability available avenue aver average avoid aw await award aware awareness away awesome ax
    axis ay az b ba bab baby back background backup bad bag bags bal balance ball ban band bang bank banks bar bare bars
    bas base based basic basically basis basket bat batch bath bathroom batt batter battery battle bay be beach bear
    bearing beat beaut beautiful beauty became because become becomes becoming bed bedroom been beer before beg began
    begin beginning begins beh behalf behavior behaviour behind being bel belie belief believe believed believes bell
    belong below ben bench bene benef benefit benefits ber bes best bet beta better between beyond bi bias bible bid big
    bigger biggest bike bil bill billion bills bin binary bind binding bio bir bird birth birthday bit bitcoin bits bl
    black blank ble bless blind blo block blocks blog blood blow blue bo board boat bob bodies body bol bold bom bomb
    bon bond bone bonus book books bool boolean boost boot border born borrow boss bot both bott bottle bottom bought
    bound bow bowl box boxes boy boys br bra brain branch brand brands bre bread break breakfast breaking breast breath
    bridge brief bright brilliant bring bringing brings bro broad broadcast broke broken bron brother brought brown
    browser brush bu buck bud budget buff buffer bug build builder building buildings built bul bull bunch bund bundle
    bur burn bus bush business businesses busy but butter button buttons buy buying by byte bytes c ca cab cabin cable
    cache cad cake cal calcul calculate calculated calendar call callback called calling calls calm cam came camera
    cameras camp campaign campus can cancel cancer candid candidate candidates cann cannot cant canvas cap capabilities
    capable capac capacity capital caps capt capture car carbon card cards care career careful carefully carried carry
    carrying cars cart cas case cases cash casino cast casual cat catalog catch categories category cath caught cause
    caused causes causing ce cel cele celebr celebrate cell cells cent center centers central centre century cer cert
    certain certainly certificate ch cha chain chair chall challeng challenge challenges challenging champion chance
    chances chang change changed changes changing channel channels chapter char character characteristics characters
    charg charge charged charges chart chat che cheap check checked checking checks cheese chem chemical chest chicken
    chief child children chip cho chocolate choice choices choose choosing chose chosen christ chrome chunk church cig
    cir circ circle circuit circum circumstances cit cities citiz citizens city civil cl claim claimed claims clar class
    classes classic cle clean cleaning clear clearly click clicking client clients clim climate clin clinical clip clock
    clos close closed closely closer closing clothes clothing cloud club clubs cluster cm cmd co coach coal coast coc
    cock code codes coding coff coffee cogn coin col cold coll collabor collaboration colle colleagues collect collected
    collection collections college colon color colors colour column columns com comb combat combination combine combined
    come comes comfort comfortable coming comm command commands comment comments commercial commission commit commitment
    committed committee common commonly commun communicate communication communications communities community comp
    compact compan companies company compar compare compared comparison compat compatible compens compet competition
    competitive compl complaint comple complete completed completely completion complex compliance complicated component
    components compr comprehensive comprom comput computer computers con conc conce concept concepts concern concerned
    concerning concerns concert conclusion concrete cond condition conditions conduct conducted conf conference
    confidence confident config configuration confirm confirmed conflic conflict confront congress conj conn connect
    connected connection connections cons conscious consent consequences conserv consider consideration considered
    considering consist consistent consists console const constant constantly constit construct construction constructor
    consult consum consumer consumers consumption cont contact contain contained container containing contains
    contemporary content contents contest context contin continu continue continued continues continuing contr contract
    contracts contrast contribute contribution control controlled controller controls controvers conv conven convenient
    convent conver convers conversation conversion convert converted cook cookie cookies cooking cool coord cop copies
    copy copyright cor core corn corner corpor corporate corporation correct correctly correspond corresponding cort cos
    cost costs cou could couldn coun council counsel count counter countries country counts county coup couple cour
    course courses court cout cover coverage covered covering covers cr cra crack craft crash crazy cre cream creat
    create created creates creating creation creative cred credit crew crime criminal crisis crit criteria critic
    critical cro cross crow crowd cru crucial crush cry crypt cu cub cul cult cultural culture cum cup cur currency
    current currently cursor curve cust custom customer customers cut cute cuts cutting cy cycle d da dad daily dam
    damage dan dance danger dangerous dark dat data database datas date dates dating daughter david day days db de dead
    deal dealing deals death deb debate debt debug debut dec decade decades decent decide decided decision decisions
    deck decl declared decor decre decrease ded dedicated deep deeply def default defe defend defense define defined
    definitely definition deg degree degrees del delay deleg delete deleted delicious delight deliver delivered delivery
    delta dem demand demands demo democr democratic demon demonstr den denied dent dep depart department depend
    depending depends deploy deposit depression depth der derived des desc describe described describes description
    design designed designer designs desire desired desk desktop desper despite dest destination destroy destroyed det
    detail detailed details detect deter determin determine determined dev develop developed developer developers
    developing development device devices di diabetes diagn dialog dict dictionary did didn die died dies diet diff
    differ difference differences different difficult difficulty dig digit digital dil dim dimension dimensions din
    dining dinner dir dire direct directed direction directions directly director directory dis disable disabled
    disappoint disc discipl discount discover discovered discuss discussed discussion dise disease diseases dish disk
    dismiss disp dispatch display displayed diss dist distance distinct distributed distribution district div divers
    diverse divided division do doc doctor doctors document documentation documents does doesn dog dogs doing doll
    dollar dollars dom domain domestic domin don done dont door doors dos dose dot dou doub double doubt down download
    dr draft drag dragon dram drama draw drawing drawn dream dreams dress drink drinking drive driven driver drivers
    driving dro drop dropped drug drugs dry du dual dub due dump dur duration during dust duty dw dy dynam dynamic e
    each ear earlier early earn earned earth eas ease easier easily east eastern easy eat eating eb ec echo econom
    economic economy ed edge edges edit editing edition editor educ education educational eff effect effective
    effectively effects efficiency efficient effort efforts eg egg eggs eight either el ele elect elected election
    electric electrical electricity electron electronic eleg element elements elev elig eligible elim ell else em email
    emails emb embr emergency emot emotional employ employed employee employees employment empty en enable enabled enc
    encoding encounter encour encourage end ended ending ends enemies enemy ener energ energy enforcement eng engage
    engaged engagement engine engineering english enh enhance enjoy enjoyed enorm enough ens ensure ent enter entered
    entering enterprise entertainment entire entirely entities entity entr entreprene entries entry enum env environment
    environmental ep episode episodes equ equal equally equipment equipped equivalent er era err error errors es esc
    escape escort esp especially ess essay essential essentially est establish established estate estim estimate
    estimated estimates et etc eth euro ev eval evaluate evaluation even evening event events eventually ever every
    everybody everyday everyone everything everywhere evid evidence evil evolution ex exact exactly exam example
    examples exc exceed excellent except exception excess exchange excited exciting exclus exclusive exec execut execute
    execution executive exerc exercise exhaust exhib exist existence existing exists exit exp expand expanded expansion
    expect expectations expected expenses expensive exper experience experienced experiences experiment expert expertise
    experts expl explain explained explains explan explanation explicit explo explore explos export exports exposed
    exposure express expressed expression ext extend extended extends extension extensive extent external extr extra
    extract extrem extreme extremely ey eye eyes f fa fab fabric fac face facebook faced faces facilit facilities
    facility facing fact factor factors factory facts fail failed fails failure fair fairly faith fake fal fall falling
    falls false fam familiar families family famous fan fans fant fantastic far farm fasc fashion fast faster fat father
    fault fav favor favorite favour favourite fe fear feature featured features featuring federal fee feed feedback feel
    feeling feelings feels fees feet fel fell fellow felt fem female femin fer fert fest festival fet fetch few fewer fi
    fib fiction field fields fif fifth fig fight fighting figure figures fil file filed filename files fill filled film
    films filter filters fin final finally finance financial find finding findings finds fine finger finish finished
    fire fired firm firms first fiscal fish fishing fit fitness fits five fix fixed fl flag flags flash flat flav flavor
    fle flex flexible flight flo float flood floor flow flowers flu fluid fly flying fn fo foc focus focused fol fold
    folder folks follow followed following follows fond font food foods foot football for force forced forces fore
    forecast foreign forest forever forg forget form formal format formation formed former forms formula fort forth
    forum forward found foundation founded four fourth fox fr fra frag fragment frame frames framework franc franch
    frank fraud fre free freedom french frequ frequency frequently fresh fri friend friendly friends fro from front
    fruit ft fu fuck fuel ful full fully fun func function functional functionality functions fund fundament fundamental
    funding funds funny fur furn furniture further fut future g ga gain gained gal galaxy gall gallery gam game games
    gaming gang gap gar garage gard garden gas gate gather gave gay ge gear gel gem gen gender gene gener general
    generally generate generated generation generator generic genre ger gest get gets getting giant gift gifts girl
    girls give given gives giving gl glad glass glob global go goal goals god goes going gold golden golf gone gonna
    good goods google got gotten govern governing government governments gr gra grab grad grade graduate gran grand
    grant granted graph graphics grass grat grav gre great greater greatest greatly green grew grid gro gross ground
    group groups grow growing grown growth gu guarantee guaranteed guard guess guest guests guid guidance guide
    guidelines guitar gun gut guy guys gym h ha habit hack had hair hal half hall ham hand handle handler handles
    handling hands hang happ happen happened happening happens happy har hard harder hardware harm has hash hat hate
    have haven having hay haz he head header headers heading heads health healthcare healthy hear heard hearing heart
    heat heav heavy height hel held hell help helped helpful helping helps hem hen her here hero hers herself hes hex hi
    hidden hide hier high higher highest highlight highly hij hill him himself hint hip hire his hist histor historic
    historical history hit hits ho hol hold holder holding holds hole holiday holy hom home homes hon honest honor hook
    hop hope hopes hoping hor horm horr horse hosp hospital host hosting hot hotel hour hours hous house household
    houses housing how however href html http https hub huge hum human humans hun hundred hundreds hur hurt hus husband
    hy hyp hyper i ib ice icon id ide idea ideal ideas ident identified identify identity if ig ign ignore ignored il
    ill illegal illness im imag image images imagine img imm immediate immediately imp impact imper impl implement
    implementation implemented implements implied import importance important impossible impress impression impressive
    impro improve improved improvement improvements improving in inc incent inch inches incident incl includ include
    included includes including income incor incorpor incorrect incre increase increased increases increasing
    increasingly incred incredible incredibly ind indeed independ independent index indic indicate indicated indicates
    individual individuals indu industrial industries industry inf infection infl influ influence info inform
    information informed infrastructure ing ingredients inher init initi initial initialized initially inj inject
    injured injuries injury inline inn inner innov innovation innovative input inputs ins insert inside insight
    inspiration inspired inst install installation installed instance instances instant instead instit institute
    institution institutions instr instruct instruction instructions instrument insurance int integer integrated
    integration integrity intel intellect intelligence intended intense intent intention inter interact interaction
    interest interested interesting interests interface interior intern internal international internet interpret
    interrupt interval interview into intr introdu introduce introduced introduction inv invalid invent inventory invest
    investig investigation investment investors invited invol involve involved involves involving io ip ir iron is
    island isn isol iss issue issued issues it item items iter its itself iv j ja jack jam jan java je jer jersey jet
    jew jo job jobs john join joined joining joint jour journal journey joy json ju jud judge jump jun jur just justice
    justify k ka kan ke keep keeping keeps kept kernel key keyboard keys kg kh ki kick kid kids kil kill killed killing
    kind kinds king kingdom kit kitchen km kn knew knock know knowing knowledge known knows ko l la lab label labels
    labor lack lady lag laid lake lan land lands landscape lang language languages laptop larg large largely larger
    largest las laser last lat late later latest latter laugh launch launched law laws lawyer lay layer layers layout le
    lead leader leaders leadership leading leads leaf league lean learn learned learning least leather leave leaves
    leaving lect led left leg legal legend legisl legislation legit legs len length lens les less lesser lesson lessons
    let lets letter letters lev level levels li lib library lic license licensed lie lies lif life lifestyle lifetime
    lift light lighting lights lik like liked likely likes lim limit limitations limited limits lin line linear lines
    link linked links linux lip liqu liquid list listed listen listener listening listing lists lit liter literally
    literature little liv live lived lives living ll lo load loaded loading loan loans loc local located location
    locations lock locked log logging logic login logo long longer look looked looking looks loop lord los lose losing
    loss losses lost lot lots lou loud love loved lovely loves low lower lowest luc luck lucky lunch lux luxury ly m ma
    mac mach machine machines mad made mag magazine magic magn mah mail main mainly maintain maintained maintenance maj
    major majority make makes making mal male man manage managed management manager managers managing mand manifest
    manip manner manual manufact manufacturer manufacturers manufacturing many map mapping maps mar march marg margin
    mark marked marker market marketing markets marks marriage married mart mas mask mass massage massive master mat
    match matches matching material materials math matrix matt matter matters max maximum may maybe mayor mc me meal
    mean meaning means meant meas measure measured measures meat mechan mechanism med media medic medical medicine
    medium meet meeting meetings meg mel mem member members membership memories memory men ment mental mention mentioned
    menu mer merc mere merely merge mes mesh mess message messages met meta metadata metal method methods mg mi mic
    micro mid middle might migr migration mil mile miles milit military milk mill million millions min mind mine mini
    minim minimal minimum mining minister minor minute minutes mir mirror mis miss missed missing mission mist mistake
    mit mix mixed mm mo mob mobile mock mod mode model models moder modern modified modify module modules mol mom moment
    moments mon money monitor monitoring mont month monthly months mood moon mor moral more morning mort mos most mostly
    mot mother motion motiv motor mount mountain mouse mouth mov move moved movement moves movie movies moving mp ms msg
    mt mu much mul mult multi multip multiple mun municip mur murder mus muscle museum music musical must mut my myself
    myst n na name named names namespace nan nap nar narr narrow nas nat nation national nations native natural
    naturally nature nav navigation ne near nearby nearly necess necessarily necessary neck need needed needs neg
    negative neighbor neighborhood neither nem nerv net network networks neutral never new newly news newsp newspaper
    next ng ni nic nice nick night nil nine no nob nod node nodes noise nom non none nor norm normal normally north
    northern nos nose not note noted notes nothing notice noticed notification novel now np nu nuclear null num number
    numbers numer numerous nut o oak ob obj object objective objects oblig obs observ observed obst obtain obtained
    obvious obviously occ occas occasion occup occur occurred occurs ocean oct od odd of off offensive offer offered
    offering offers offic office officer officers offices official officials offset often oh oil ok okay ol old older om
    on once one ones ongoing online only ont onto op open opened opening opens oper operate operating operation
    operations operator opin opinion opinions opp opportunities opportunity opposed opposite opposition opt optim option
    optional options or orange ord order ordered orders org organ organic organis organization organizations organized
    orient orig origin original originally os ot other others otherwise our ourselves out outcome outcomes outdoor outer
    output outside outstanding ov over overall override overs overwhel ow own owned owner owners ownership ox p pa pac
    pace pack package packages packet pad padding pag page pages paid pain paint painting pair pairs pal pan pand panel
    pap paper papers par para paragraph parallel param parameter parameters params parent parents park parking parse
    parser part partial partic particip participants participate particular particularly parties partner partners
    partnership parts party pas pass passed passes passing passion password past pat patch path paths patient patients
    pattern patterns pay paying payload payment payments pays pe peace peak ped peer pel pen pending penn pent people
    per percent percentage perfect perfectly perform performance performed performing perhaps period periods perm perman
    permanent permission permissions permit permitted pers person personal personality personally personnel persons
    perspective pert pet ph pharm phase phen phenomen phil philosoph phone phones phot photo photograph photos phrase
    phys physical pi pic pick picked picture pictures pie piece pieces pier pil pill pilot pin pink pipe pipeline pit
    pitch pixel pl place placed places plain plan plane planet planned planning plans plant plants plastic plate
    platform platforms play played player players playing plays ple please pleased pleasure plenty plot plug plugin plus
    pm po pocket pod podcast point pointed pointer points pol polic police policies policy polit political politics poll
    poly pool poor pop popular population por porn port portion pos pose position positions positive poss possess
    possibility possible possibly post posted poster posting posts pot potential potentially pounds pour pow powder
    power powerful powers pp pr pract practical practice practices pre prec preced pred predict pref prefer preferred
    prefix pregn prem premier premium prepar preparation prepare prepared pres presence present presentation presented
    presents president press pressure prest pret pretty prev prevent previous previously pri price prices prim primarily
    primary prime princip principal principle principles print printed printf printing prior priority prison priv
    privacy private privile pro prob probably proble problem problems proc proced procedure procedures proceed process
    processed processes processing produ produce produced producer producing product production products prof profession
    professional professionals professor profile profit program programme programming programs progress prohib project
    projects prom promise promot promote promotion prompt pron proof prop propag proper properly properties property
    propos proposal proposed props pros prot prote protect protected protection protein protest protocol proud prov
    prove proven provide provided provider providers provides providing province proxy ps psych pu pub public
    publication publish published pul pull pulled pump pun pup pur purch purchase purchased pure purpose purposes purs
    push pushed put puts putting py python q qu qual qualified quality quant quantity quarter que queen query quest
    question questions queue qui quick quickly quiet quit quite quote quotes r ra rac race rad radi radical radio radius
    rail rain raise raised ram ran rand random range rank rap rapid rapidly rare rat rate rates rather rating ratings
    ratio raw ray re reach reached react reaction read reader readers reading reads ready real reality realize realized
    really rear reason reasonable reasons reb rec rece receive received receiver receiving recent recently recipe
    recipes recogn recognition recognize recognized recomm recommend recommendations recommended recon record recorded
    recording records recover recovery recruit rect red redirect redu reduce reduced reducing reduction ref refer
    reference references referred reflect reform refresh refuge refund reg regard regarding regardless region regional
    regions register registered registration regul regular regularly regulations rein reject rel related relation
    relations relationship relationships relative relatively relax rele release released relevant reliable relief relig
    religion religious rely rem remain remained remaining remains remark remember remind remote removal remove removed
    removing ren rend render renew rent rental rep repair repe repeat repeated replace replaced replacement reply report
    reported reporting reports repository represent representation representative represented representing represents
    reprodu republic republican reputation req requ request requested requests require required requirement requirements
    requires res research researchers reserv reserved reset resid resident residential residents resist resistance
    resolution resolve resort resource resources resp respect respective respectively respond respons response responses
    responsibility responsible rest restaur restaurant restaurants restore restrict restrictions result resulting
    results resume ret retail retain retro return returned returning returns rev reve reveal revealed revel reven
    revenue reverse review reviews revolution reward rh rib rice rich rid ride rig right rights ring ris rise rising
    risk risks river ro road rob robot rock rod rog role roles roll rom roof room rooms root rose rot rotation rough
    round rout route router routes routine row rows roy royal rs ru rub rule rules rum run running runs runtime rural s
    sa sab sac sad saf safe safety said saint sal salary sale sales salt sam same sample samples san sand sans sar sat
    satisf satisfied sauce sav save saved saving savings saw say saying says sc scale scan scen scenario scene scenes
    sch sched schedule scheduled scheme scholar school schools science scient scientific scientists scope score scored
    scores scr screen screens script scroll se sea search searching season seasons seat seats sec second secondary
    seconds secret secretary section sections sector secure security sed see seed seeing seek seeking seem seemed seems
    seen sees segment select selected selection self sell selling sem semi sen senate send sender sending senior sens
    sense sensitive sensor sent sentence sep separ separate sequ sequence ser serial series serious seriously serv serve
    served server servers serves service services serving session sessions set sets sett setting settings setup seven
    sever several severe sex sexual sexy sh shadow shall shape share shared shares sharing sharp she sheet shell sher
    shift ship shipping shirt shock shoes shoot shooting shop shopping shops short shot shots should shoulder show
    showed shower showing shown shows shr shut si sick sid side sides sig sight sign signal signals signature signed
    signific significant significantly signing signs sil silver sim similar simpl simple simply sin since sing single
    sink sir sister sit site sites sitting situ situation situations six size sizeof sizes sk ske skill skills skin skip
    sky sl sle sleep slide slight slightly slot slots slow slowly sm small smaller smart smartphone smile smoke smooth
    sn snap snow so sob soc social society socket soft software soil sol solar sold soldiers sole solid solo solution
    solutions solve som some somebody somehow someone something sometimes somewhat somewhere son song songs soon soph
    sor sorry sort sorted sou sought soul sound sounds sour source sources south southern sp space spaces span spark spe
    speak speaker speaking spec special species specific specifically specified specify spect speech speed spell spend
    spending spent spin spir spirit spiritual spl split spoke spokes spons sport sports spot spots spr spread spring squ
    square src st stable stack staff stage stages stake stand standard standards standing stands star stars start
    started starting starts stat state stated statement statements states static station stations statist statistics
    stats status stay stayed staying std ste steel stem step steps ster stick still stim stock stone stood stop stopped
    storage store stored stores stories storm story str straight strange strateg strategic strategies strategy stre
    stream streaming street streets strength stress stretch strict strike string strings strip stroke strong stronger
    strongly struct structure structures strugg struggle stub stuck stud student students studied studies studio study
    stuff stunning sty style styles su sub subject subjects submit submitted subs subscription subsequent substant
    substantial suc succ succeed success successful successfully such sudden suddenly suff suffer suffered suffering
    sufficient sugar suggest suggested suggestions suggests suit suitable suite sum summary summer sun sup super
    superior supplement supplies supply support supported supporting supports supposed supreme sur sure surf surface
    surg surgery surpr surprise surprised surprising surround surrounding surv surve survey survive sus susp suspect
    sust sustain sw swap swe sweet switch sy sym symbol sympt symptoms syn sync synchron sys system systems t ta tab
    table tables tablet tack tact tag tags tail take taken takes taking tal talent talk talked talking talks tall tam
    tan tang tank tap tape tar target targeted targets task tasks taste taught tax taxes te tea teach teacher teachers
    teaching team teams tech techn technical technique techniques technologies technology teen teeth tel tele television
    tell telling tells tem temp temper temperature template tempor temporary ten tend tent ter term termin terminal
    terms terr terrible terror test tested testing tests tex text texture th than thank thanks that the their them theme
    themselves then theory ther therap therapy there therefore these they thick thin thing things think thinking thinks
    third this thorough those though thought thoughts thous thousand thousands thr thread threat three threshold through
    throughout throw thrown throws thus ti tick ticket tickets tid tie tied tight til tile till tim time timeout timer
    times tiny tip tips tired tit title titles to toast today together token tokens told toler tom tomorrow ton tone
    tonight tons too took tool tools top topic topics tor torch torn tort tot total totally tou touch tough tour
    tournament toward towards town toy tr tra trace track tracking tracks trad trade trading tradition traditional traff
    traffic trail train trained training trait trans transaction transactions transfer transform transition transl
    translate translation transmission transport transportation travel tre treat treated treatment tree trees trem trend
    trends tri trial trib trick tried tries trigger trim trip tro trop trou trouble truck true truly trump trust truth
    try trying ts tu tub tube tum tun tur turn turned turning turns tut tv tw twe tweet twenty twice twitter two tx ty
    typ type types typical typically u ub uint ul ult ultimate ultimately um un unable und undefined under underlying
    understand understanding understood undert une unexpected unf unfortunately uniform union unique unit united units
    unity univers universe university unknown unless unlock uns unsigned unt until unus unw up upcoming update updated
    updates upgrade upload upon upper ur urban url us usage use used useful user username users uses using usual usually
    ut util utility v va vac vacation vacc vag val valid validate validation valley valuable value values van var vari
    variable variables variant variety various vary vast ve vec vector veget veh vehicle vehicles vel ven vend vent ver
    verb verify vers version versions vert vertical very veter vi via vibr vice vict victim victims victory video videos
    view views vig vill village viol violence vir virgin virt virtual virus vis visible vision visit visited visiting
    visitors visual vit vital vo voc voice void vol volt volume volunte vom von vot vote voters votes voting vs vul
    vulner w wa wait waiting wake wal walk walked walking wall wallet walls want wanted wanting wants war warm warn
    warning warrant warranty wars was wash wasn waste wat watch watched watching water wave waves way ways we weak
    wealth weapon weapons wear wearing weather web website websites wed wedding week weekend weekly weeks weight weird
    wel welcome well went were weren west western wet wh what whatever whe wheel when whenever where whether which while
    white who whole whom whose why wi wid wide widely widget width wife wil wild will willing win wind window windows
    wine winner winning wins winter wire wish with withdraw within without witness woman women won wonder wonderful wood
    wor word words work worked worker workers working works world worldwide worried worry worse worst worth would wouldn
    wr wrap writ write writer writers writes writing written wrong wrote www x y ya yard yards ye year years yellow yes
    yesterday yet yield you young younger your yours yourself youth z ze zero zip zo zone
"""
